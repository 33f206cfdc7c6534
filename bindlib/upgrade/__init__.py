"""All that is known of what earlier releases stored.

A run is upgraded once, by the job that links it: what is still right is copied to the name that it has today, and what
is wrong is set aside. The old files stay for the studies that name them, until they are pruned.
"""
