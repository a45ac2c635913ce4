"""Erasing a tenant.

`tenants erase` first announces the erasure in Redis. Each node then drops what it holds of the
tenant, and confirms. Only after that does the command delete the tenant's data, so that nothing
which was under way comes back behind it.
"""
