"""What is known of hosted models. Any other model's price is a setting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HostedModel:
    """Prices are dollars for a million tokens."""

    input_price: float
    output_price: float = 0.0
    # The effort at which a reasoning model accepts a temperature.
    reasoning_effort: str | None = None


HOSTED_MODELS = {
    "gpt-6-luna": HostedModel(0.10, 0.50, reasoning_effort="none"),
    "gpt-4o": HostedModel(2.50, 10.00),
    "text-embedding-3-large": HostedModel(0.13),
    "text-embedding-3-small": HostedModel(0.02),
}
