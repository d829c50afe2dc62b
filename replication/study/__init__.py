"""What to measure: study files, and the options that change them."""
