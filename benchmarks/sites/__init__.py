"""The parts of `anatomy.py`: each measures one thing on real heads, chests, abdomens and pelves."""
