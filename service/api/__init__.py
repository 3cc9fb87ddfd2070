"""HTTP only: the guard, and a router with its schemas for each resource."""
