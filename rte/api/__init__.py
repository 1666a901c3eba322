"""What ``rte.run`` and ``rte.submit`` are made of. Users reach it only by the names in `rte`."""
