import spec

NET = spec.MLP(sizes=(4, 8, 3), activation="tanh")
RECIPE = spec.Recipe(
    loss=spec.CrossEntropy(), optimizer=spec.Adam(lr=0.05), batch_size=10, epochs=3
)


def train(side, recipe, *arguments, net=NET, dtype="float32", **options):
    """The losses and the final weights of a new model, in one dict."""
    model = side.build_model(net, dtype=dtype)
    history = side.fit(model, recipe, *arguments, **options)
    return {"losses": history.losses} | side.snapshot(model).weights
