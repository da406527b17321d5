"""From evidence to incidents. It is pure, so the controller and offline files share it."""
