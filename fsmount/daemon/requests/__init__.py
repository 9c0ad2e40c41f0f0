"""What the owner may ask on the socket. Each class adds its requests to the router as it is made."""
