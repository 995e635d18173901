"""What has come or gone beside the fasteners."""
