"""The stored records, on either database. docs/storage.md lists them."""
