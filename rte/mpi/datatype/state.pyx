"""What a Datatype handle refers to."""

cimport cython

from rte.mpi.base.constants import UNDEFINED
from rte.mpi.datatype.recipe import ARGUMENTS, Recipe


cdef class TypeState(Layout):
    """A layout, and what its bytes mean.

    `members` is the type signature, as a tree: so many items of each type, in packed order. A
    basic type has none. `element` is the one kind of element that it is made of, if any, spelled
    as the engine's kernels spell it: "f8", or "f8_i4" for a value with an index. `code` is
    NumPy's, for a basic type and its duplicates.

    Some programs make a datatype at every step, so what can be is worked out on demand.
    """

    name = ""

    @property
    def recipe(self):
        if self.combiner is None:
            return Recipe("NAMED", None, {})
        values = [list(each) if type(each) is tuple else each for each in self.arguments]
        return Recipe(self.combiner, self.base, dict(zip(ARGUMENTS[self.combiner], values)))

    @recipe.setter
    def recipe(self, recipe):
        self.combiner, self.base, given = recipe
        self.arguments = tuple(given.values())

    @property
    def is_predefined(self):
        return self.base is None and self.combiner != "STRUCT"

    @property
    def members(self):
        if self.fields is None and self.combiner == "STRUCT" and not self.repeats:
            counts, _, members = self.arguments
            fields = [(n, each) for n, each in zip(counts, members) if n and each.size]
            with cython.critical_section(self):
                if self.fields is None:
                    self.fields = fields
        return self.fields or ([(self.repeats, self.repeated)] if self.repeats else [])

    @members.setter
    def members(self, list fields):
        self.fields = fields

    @property
    def attributes(self):
        """As in `Attributed`."""
        self.has_attributes = True
        return vars(self).setdefault("attributes", {})

    @property
    def reducers(self):
        """By predefined operation."""
        return vars(self).setdefault("reducers", {})

    @property
    def alignment(self):
        return self.find_alignment()

    @alignment.setter
    def alignment(self, int64_t alignment):
        self.known_alignment = alignment

    cdef int64_t find_alignment(self) except -1:
        if not self.known_alignment:
            own = self.size // 2 if self.element and self.element[0] == "c" else self.size
            self.known_alignment = max([each.alignment for _, each in self.members] or [own or 1])
        return self.known_alignment

    @property
    def elements(self):
        """The basic ones in an item."""
        if self.size and not self.known_elements:
            self.known_elements = sum([n * each.elements for n, each in self.members]) or 1
        return self.known_elements

    @property
    def external_size(self):
        """That of an item in external32."""
        if not self.known_external_size:
            parts = [n * each.external_size for n, each in self.members]
            self.known_external_size = sum(parts) or self.size
        return self.known_external_size

    @external_size.setter
    def external_size(self, int64_t size):
        self.known_external_size = size

    def elements_in(self, size):
        """How many basic elements so many packed bytes hold; UNDEFINED if they end within one."""
        if not self.size:
            return UNDEFINED if size else 0
        items, rest = divmod(size, self.size)
        elements = items * self.elements
        for count, member in self.members:
            if rest < count * member.size:
                within = member.elements_in(rest)
                return UNDEFINED if within == UNDEFINED else elements + within
            rest -= count * member.size
            elements += count * member.elements
        return UNDEFINED if rest else elements

    def size_of_elements(self, elements):
        """The inverse of `elements_in`."""
        items, rest = divmod(elements, max(self.elements, 1))
        size = items * self.size
        for count, member in self.members:
            if rest < count * member.elements:
                return size + member.size_of_elements(rest)
            rest -= count * member.elements
            size += count * member.size
        return size
