"""Publications, and the copies that other organisations install from them."""
