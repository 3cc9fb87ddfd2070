"""Small tables whose model is known."""

from tests.servers import unique


def line(slope, rows=40):
    """y = slope · x, exactly."""
    return "x,y\n" + "".join(
        f"{n % 17 + n / 64},{slope * (n % 17 + n / 64)}\n" for n in range(rows)
    )


def train_line(server, slope, name=None, **body):
    dataset = server.upload(line(slope), name or unique())
    return server.train(dataset, algorithm="linear_regression", target="y", **body)


def slope_of(server, ref):
    return round(server.predict(ref, [{"x": 1}])["predictions"][0], 2)


def endless_training(server):
    """A `/train` body that keeps a worker busy for minutes."""
    params = {"solver": "gradient_descent", "learning_rate": 1e-9, "tolerance": 0}
    return {
        "dataset": server.upload(line(2, rows=20_000))["name"],
        "algorithm": "linear_regression",
        "target": "y",
        "params": params | {"iterations": 1_000_000},
    }
