"""Files by path or URL: listing collections, decoding pictures, and writing outputs."""
