"""Caption files in any layout, read in three steps.

`sources.py` finds a file's records, `columns.py` finds what each of their columns is for, and `rows.py` reads the
cells. No step knows a data set by name, apart from the one exception that `spans.py` makes for MSR-VTT.
"""
