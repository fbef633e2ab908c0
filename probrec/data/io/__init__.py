"""Reading and writing files, and the ready-made sets.

A source becomes `Interactions` in four steps:

1. `input_files` finds the files that a path stands for, and `unpacking` gives their bytes.
2. `delimited`, `workbooks` or `frames` takes the wanted columns of each file, as a `Part`.
3. `loading` joins the parts into one `Table`.
4. `batches` decides what the rows mean, and `reading` adds any tables of items and users.
"""
