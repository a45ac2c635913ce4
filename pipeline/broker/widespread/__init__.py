"""Finds a widespread failure across partitions, none of which may see enough tenants by itself.

Each batcher reports a sample of its signs to the main stream, which merges them by attempt time and
applies the usual rule. The partitions adopt the spans that it finds.
"""
