"""Reading, de-identification, validation and loading of the site's logs."""
