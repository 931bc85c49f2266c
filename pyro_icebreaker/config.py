"""Settings of the model and its inference."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from pyro_icebreaker.errors import IcebreakerError

_CHOICES = {
    "network": ("residual", "mlp", "scaled_mlp"),
    "encoder": ("factors", "pointnet"),
    "pooling": ("sum", "mean"),
    "objective": ("printed", "authors"),
    "noise": ("logistic", "normal"),
    "preconditioner": ("frozen", "paper", "tracking"),
    "feature_score": ("information", "eddi"),
}
_COUNTS = [
    "num_steps",
    "num_epochs",
    "num_chains",
    "num_draws",
    "batch_size",
    "num_particles",
    "latent_dim",
    "embedding_dim",
]
_POSITIVE = ("effort", "step_size", "temperature", "learning_rate", "noise_scale")
_SHARES = ("burn_in", "friction", "input_dropout", "conditional_weight")


@dataclass(frozen=True, kw_only=True)
class Config:
    """How to model a table and sample its posterior. A size left at ``None`` follows the data.

    Attributes:
        effort: Multiplies the steps of a run, and its cap. Raise it when a fit warns that it has
            not converged. Below 1, a run is short and does not go on.
        num_steps: Steps per chain, burn-in included. By default a run goes on until it has
            converged, up to a cap.
        num_epochs: Passes over the rows, used when ``num_steps`` is not given.
        warm_start: If set, a round of a replay or a study starts from the last round's chains,
            runs this share of the steps, and does not go on. Now and then a round starts afresh,
            and so do a study's answers.
        num_chains: Independent chains, run in one batch, each with its own encoder.
        num_draws: Weight draws kept, over all chains.
        burn_in: Share of the steps before the first draw.
        batch_size: Most rows in a minibatch.
        num_particles: Draws of ``z`` per row and step.
        latent_dim: Length of ``z``.
        hidden_sizes: Widths of the hidden layers between ``z`` and the cells; by default there are
            none. ``()`` also takes the network out of the links, so the whole model is linear.
        link_units: Hidden units of the links, the network from a row's cells to its later cells.
        network: ``"residual"``, a linear map plus a network with priors scaled by fan-in;
            ``"mlp"``, the paper's ReLU network with standard normal weights; or
            ``"scaled_mlp"``, that network with priors scaled by fan-in, as a wide one needs.
        decoder: Your own decoder: a function of ``(latent_dim, num_outputs)`` that returns a
            ``torch.nn.Module``. Its parameters are sampled, in units of one over root fan-in.
        prior: Your own prior for each decoder weight, a scalar Pyro distribution on the real
            line. The default is the standard normal.
        noise: The output noise, ``"logistic"`` or ``"normal"``.
        noise_scale: A fixed standard deviation for it. ``None`` samples one per column.
        warp: Whether columns are mapped towards a normal shape, or only standardised.
        encoder: ``"factors"`` pools Gaussian factors and corrects them with a set network;
            ``"pointnet"`` is the paper's set network alone.
        embedding_dim: Length of a column's embedding in the encoder.
        encoder_sizes: The widths of the ``"pointnet"``, before and after it pools a row's cells.
        pooling: How it pools them: the paper's ``"sum"``, or the ``"mean"``, which also serves
            rows with many more cells than the fitted ones.
        condition: Whether a cell depends directly on the columns before it, and not only on
            ``z``. That needs the ``"residual"`` network and importance weights.
        importance_weighted: Whether the bound and the predictions weight their particles.
        input_dropout: Largest share of a minibatch's cells that random masking removes.
        conditional_weight: β, how far a fit with a target favours predicting it over modelling
            the features: the paper's Eq. 15, or with importance weights our form of it. Above
            0 the fit is no posterior, and cells chosen for their target bias it.
        objective: With a target and unweighted particles, Eq. 15 as ``"printed"``, or the form
            that its ``"authors"`` ran.
        point_estimate: Optimise the weights instead of sampling them: the partial VAE.
        shared_pass: Whether one traced pass feeds both the guide's step and the kernel's.
        preconditioner: ``"tracking"`` scales steps to the posterior's width, and adapts ever more
            slowly; ``"frozen"`` stops adapting after burn-in; ``"paper"`` is the paper's Eq. 13.
        step_size: The kernel's step, ε.
        friction: Share of the momentum lost per step, εβ.
        temperature: 1 samples the posterior; less sharpens it.
        learning_rate: Adam's rate for the encoder.
        feature_score: ``"information"``, the mutual information with the target, or
            ``"eddi"``, the paper's Eq. 22.
        device: The torch device of all tensors.
    """

    effort: float = 1.0
    num_steps: int | None = None
    num_epochs: int | None = None
    num_chains: int = 4
    num_draws: int | None = None
    burn_in: float = 0.35
    batch_size: int | None = None
    num_particles: int | None = None
    latent_dim: int | None = None
    hidden_sizes: tuple[int, ...] | None = None
    network: str = "residual"
    decoder: Callable[[int, int], Any] | None = None
    prior: Any = None
    noise: str = "logistic"
    noise_scale: float | None = None
    warp: bool = True
    encoder: str = "factors"
    embedding_dim: int = 16
    importance_weighted: bool = True
    input_dropout: float = 0.0
    conditional_weight: float | None = None
    point_estimate: bool = False
    shared_pass: bool = True
    preconditioner: str = "tracking"
    step_size: float = 0.6
    friction: float = 0.12
    temperature: float = 1.0
    learning_rate: float = 0.008
    feature_score: str = "information"
    device: str = "cpu"
    condition: bool = True
    link_units: int | None = None
    encoder_sizes: tuple[int, int] = (20, 100)
    pooling: str = "sum"
    objective: str = "printed"
    warm_start: float | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name in _COUNTS:
            self._require_number(name, Integral, lambda v: v >= 1, "a whole number from 1")
        for name in _POSITIVE:
            self._require_number(name, Real, lambda v: 0 < v < float("inf"), "above 0")
        for name in _SHARES:
            self._require_number(name, Real, lambda v: 0 <= v < 1, "from 0 to below 1")
        self._require_number("warm_start", Real, lambda v: 0 < v <= 1, "above 0, and at most 1")
        self._require_number("link_units", Integral, lambda v: v >= 0, "a whole number from 0")
        if self.hidden_sizes is not None:
            self._require_sizes("hidden_sizes")
        self._require_sizes("encoder_sizes")
        self._require("encoder_sizes", len(self.encoder_sizes) == 2, "two widths")
        self._require("decoder", self.decoder is None or callable(self.decoder), "a function")
        self._require(
            "prior", self.prior is None or hasattr(self.prior, "to_event"), "a Pyro distribution"
        )
        self._require(
            "feature_score",
            self.feature_score != "eddi" or not self.importance_weighted,
            "'information' while importance_weighted is on, since the guide is then a proposal",
        )
        self._require(
            "objective",
            self.objective == "printed" or not self.importance_weighted,
            "'printed' while importance_weighted is on, since the guide is then a proposal",
        )

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise IcebreakerError(f"Config.{name} must be {expected}, not {getattr(self, name)!r}.")

    def _require_sizes(self, name: str) -> None:
        sizes = getattr(self, name)
        is_valid = isinstance(sizes, tuple | list) and all(
            isinstance(size, int) and size > 0 for size in sizes
        )
        self._require(name, is_valid, "a tuple of whole numbers from 1")
        object.__setattr__(self, name, tuple(sizes))

    def _require_number(
        self, name: str, kind: type, holds: Callable[[Any], bool], expected: str
    ) -> None:
        value = getattr(self, name)
        if value is None and getattr(Config, name) is None:
            return
        self._require(name, isinstance(value, kind) and holds(value), expected)
        # NumPy scalars would not survive JSON.
        object.__setattr__(self, name, int(value) if kind is Integral else float(value))

    @classmethod
    def paper(cls, experiment: str = "uci", **changes: Any) -> "Config":
        """The Icebreaker paper's settings for ``"uci"``, ``"movielens"`` or ``"mimic"``.

        With ``objective="authors"``, β is theirs too: 0.2, where the paper prints 0.6.
        """
        if experiment not in _EXPERIMENTS:
            raise IcebreakerError(
                f"Unknown experiment {experiment!r}: choose from {', '.join(_EXPERIMENTS)}."
            )
        beta = {"conditional_weight": 0.2} if changes.get("objective") == "authors" else {}
        return cls(**_PAPER).replace(**_EXPERIMENTS[experiment] | beta | changes)

    def replace(self, **changes: Any) -> "Config":
        """A copy with some settings changed."""
        unknown = sorted(set(changes) - {field.name for field in fields(self)})
        if unknown:
            raise IcebreakerError(f"Config has no setting {unknown[0]!r}.")
        return replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        """The settings as plain data. A custom decoder or prior is code, and is refused."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("decoder", "prior"):
            if settings.pop(name) is not None:
                raise IcebreakerError(f"A custom {name} is code, which a file never carries.")
        return {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}

    @classmethod
    def from_json(cls, settings: dict[str, Any]) -> "Config":
        """The inverse of :meth:`to_json`. Settings that are absent take their defaults."""
        return cls().replace(**settings)


_PAPER: dict[str, Any] = {
    "num_epochs": 1500,
    "num_chains": 1,
    "num_draws": 40,
    "burn_in": 0.5,
    "batch_size": 100,
    "num_particles": 10,
    "latent_dim": 5,
    "hidden_sizes": (100, 40),
    "network": "mlp",
    "noise": "normal",
    "noise_scale": 0.4,
    "warp": False,
    "encoder": "pointnet",
    "embedding_dim": 10,
    "importance_weighted": False,
    "input_dropout": 0.2,
    "conditional_weight": 0.6,
    "shared_pass": False,
    "preconditioner": "paper",
    "step_size": 0.0003**0.5,
    "friction": 0.1,
    "learning_rate": 0.003,
    "temperature": 1.0,
    "feature_score": "eddi",
}
_EXPERIMENTS: dict[str, dict[str, Any]] = {
    "uci": {},
    "movielens": {
        "latent_dim": 100,
        "embedding_dim": 50,
        "encoder_sizes": (70, 100),
        "num_epochs": 300,
        # As printed, with a sum and standard normal weights, the model ignores a user's ratings.
        "pooling": "mean",
        "network": "scaled_mlp",
    },
    "mimic": {"hidden_sizes": (100, 100), "step_size": 0.0001**0.5, "num_epochs": 500},
}
