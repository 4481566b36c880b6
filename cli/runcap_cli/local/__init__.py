"""`runcap local`: the same use cases as on AWS, in one process, on SQLite."""
