"""What is known of hosted models. Any other model's price is a setting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HostedModel:
    """Prices are dollars for a million tokens."""

    input_price: float
    output_price: float = 0.0
    # The effort at which a reasoning model accepts a temperature.
    reasoning_effort: str | None = None
    # For input that the service writes to its prompt cache. None is the price of other input.
    cache_write_price: float | None = None


HOSTED_MODELS = {
    "gpt-6-luna": HostedModel(0.10, 0.50, reasoning_effort="none", cache_write_price=0.125),
    "gpt-4o": HostedModel(2.50, 10.00),
    "text-embedding-3-large": HostedModel(0.13),
    "text-embedding-3-small": HostedModel(0.02),
}
