"""The filesystem: kernel requests in, one policy decision, backend calls out."""
