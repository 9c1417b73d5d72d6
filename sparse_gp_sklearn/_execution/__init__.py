"""Where and how arrays are computed: array backends, threads and chunks."""
