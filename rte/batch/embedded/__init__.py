"""The embedded queue: its manager, its pool of hosts, and what starts tasks on them."""
