"""A file for each family of columns in `study/families.py`. `docs/method.md` defines the columns.

A file has `measure(group: FeatureGroup) -> Columns`, or for a family of the whole table
`measure_table(table, study, measure_fresh) -> Columns`.
"""
