"""Model families behind one interface; `registry` lists them."""
