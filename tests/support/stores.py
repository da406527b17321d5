"""A store that is only a dictionary."""


class MemoryStore(dict):
    async def write(self, changes):
        for key, text in changes.items():
            if text is None:
                self.pop(key, None)
            else:
                self[key] = text
