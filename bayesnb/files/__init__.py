"""Tables as people have them on disk, read into DataFrames. Private.

A file is read in three steps. The module for its format turns bytes into named columns of cells, `profile`
gathers facts about each column chunk by chunk, and `converters` decides from those facts how to read it.
"""
