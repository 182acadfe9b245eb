"""The parts site that `partrec serve` enables outside production."""
