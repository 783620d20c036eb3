"""Rules watched period by period, with alarms that stay valid however often they are read."""
