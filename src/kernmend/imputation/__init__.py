"""Fill the holes of a table. One file per method; `api` chooses between them."""
