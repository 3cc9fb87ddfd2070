"""The pages: templates filled on the server, and one script that calls the API."""
