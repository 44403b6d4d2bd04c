"""Device profiles, their images and their sensors."""
