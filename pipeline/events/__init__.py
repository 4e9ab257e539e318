"""Side tables, counters and histories: the columns that a row gets from outside itself."""
