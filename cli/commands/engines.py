"""`engines`."""

from .. import options


def engines(repository: options.RepositoryArgument, urls: options.Servers = None) -> None:
    """Build TensorRT engines for this GPU, check them, and serve them. It runs only in the serving image."""
    from ...export.engines import build

    for release in build(repository, options.waiting_for(urls)):
        built = release["engines"]
        difference = built["parity"]["largest_score_difference"]
        options.say(f"{release['model']}: release {release['release']} on {built['machine']}, within {difference:.1g}")
        for graph, milliseconds in built["milliseconds"].items():
            options.say(f"  {graph}: {milliseconds:.1f} ms" + (", reused" if graph in built["reused"] else ""))
