"""Fill the holes of a table. One file per method; `registry` lists them."""
