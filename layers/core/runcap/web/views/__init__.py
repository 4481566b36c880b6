"""The replies of the operator API, which the CLI reads too. Money is dollars, and time is seconds."""
