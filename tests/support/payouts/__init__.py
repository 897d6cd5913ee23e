"""A workflow that is not the shop: misbehaving agents pay through an outside bank.

The stories of tests/faults and the campaign of bench/ both play it, and `checker` judges both.
"""
