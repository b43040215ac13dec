"""From two domains' raw tables to atomic files, personas and their vectors."""
