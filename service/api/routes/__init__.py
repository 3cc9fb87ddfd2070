"""fitserve's own routes: a module a resource, with the shapes of its requests and answers."""
