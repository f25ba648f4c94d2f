"""Caption files in any layout, read in three steps.

`sources.py` finds a file's records, `columns.py` finds what each of their columns is for, and `rows.py` reads the
cells. There is no parser for any one data set.
"""
