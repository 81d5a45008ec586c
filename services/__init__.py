"""foldcut's servers. They import the `foldcut` package, which never imports them."""
