"""A second implementation of Sealwire's checks, written from docs/ alone."""
