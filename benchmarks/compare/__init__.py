"""This server, defended, against the usual servers, undefended."""
