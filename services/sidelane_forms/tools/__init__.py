"""The form tools and the operations of `/api/v2`. `table` lists them."""
