import tileroller as tr


def pulled_back(function, given, *arguments, target, **options):
    """The gradients that there are, in a form that `machines.run` can call."""
    _, pullback = tr.vjp(function, *arguments, **options, target=target)
    return tuple(x for x in pullback(given) if x is not None)
