"""What the scenarios are made of: servers, Hookmill's processes, a load and its ledger."""
