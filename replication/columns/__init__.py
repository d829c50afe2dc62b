"""A file for each family of columns in `study/families.py`. `docs/method.md` defines the columns.

A file has `measure(group: FeatureGroup) -> Columns`. A family of the whole table also has
`measure_table(table, study, measure_fresh) -> Columns`, where `measure_fresh(rows)` calls its
`measure` on the features in those rows and on fresh contexts. A family with a file has
`measure_file(unsteered, inputs) -> DataFrame`, whose columns join the table if it lists features.
"""
