//! Just enough of the BTF format to find a struct member's offset and a tracepoint's signature.

const MAGIC: u16 = 0xeb9f;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// Longer than any real chain of typedefs or anonymous members.
const MAX_DEPTH: usize = 16;

pub struct Btf<'a> {
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Type<'a> {
    name: u32,
    kind: u32,
    /// A size, or the id of the type that this one refers to.
    size_or_target: u32,
    /// The members, parameters or other entries that follow the type.
    entries: &'a [u8],
}

impl Type<'_> {
    pub fn size(self) -> u32 {
        self.size_or_target
    }

    pub fn is_pointer(self) -> bool {
        self.kind == kind::POINTER
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        (u16::from_ne_bytes(*bytes.first_chunk()?) == MAGIC).then_some(())?;
        let body = bytes.get(word(bytes, 1)? as usize..)?;
        let section = |index| {
            body.get(word(bytes, index)? as usize..)?.get(..word(bytes, index + 1)? as usize)
        };
        let (mut rest, strings) = (section(2)?, section(4)?);

        let mut types = Vec::new();
        while !rest.is_empty() {
            let info = word(rest, 1)?;
            let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            let words = match kind {
                kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 1,
                kind::ARRAY => 3,
                kind::ENUM | kind::PROTOTYPE => 2 * count,
                kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 3 * count,
                _ => 0,
            };
            let (entries, after) = rest.get(12..)?.split_at_checked(4 * words)?;
            types.push(Type {
                name: word(rest, 0)?,
                kind,
                size_or_target: word(rest, 2)?,
                entries,
            });
            rest = after;
        }
        Some(Self { types, strings })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest =
            self.strings.get(offset as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn find(&self, kind: u32, name: &str) -> Option<Type<'a>> {
        self.types
            .iter()
            .copied()
            .find(|candidate| candidate.kind == kind && self.is_named(candidate.name, name))
    }

    /// The type with this id, behind any typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let found = *self.types.get(id.checked_sub(1)? as usize)?;
            match found.kind {
                kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG => {
                    id = found.size_or_target
                }
                _ => return Some(found),
            }
        }
        None
    }

    pub fn structure(&self, name: &str) -> Option<Type<'a>> {
        self.find(kind::STRUCT, name)
    }

    /// A member's offset in bytes, and its type. Anonymous structs and unions are looked into.
    pub fn member(&self, parent: Type<'a>, name: &str) -> Option<(u32, Type<'a>)> {
        self.member_within(parent, name, MAX_DEPTH)
    }

    fn member_within(&self, parent: Type<'a>, name: &str, depth: usize) -> Option<(u32, Type<'a>)> {
        matches!(parent.kind, kind::STRUCT | kind::UNION).then_some(())?;
        parent.entries.chunks_exact(12).find_map(|member| {
            // The top byte holds a bit field's width.
            let (offset, found) =
                ((word(member, 2)? & 0xff_ffff) / 8, self.resolve(word(member, 1)?)?);
            match word(member, 0)? {
                0 => self
                    .member_within(found, name, depth.checked_sub(1)?)
                    .map(|(inner, found)| (offset + inner, found)),
                label => self.is_named(label, name).then_some((offset, found)),
            }
        })
    }

    /// The type of an array's elements.
    pub fn element(&self, array: Type<'a>) -> Option<Type<'a>> {
        self.resolve(word(array.entries, 0).filter(|_| array.kind == kind::ARRAY)?)
    }

    pub fn tracepoint_argument(&self, tracepoint: &str, index: usize) -> Option<Type<'a>> {
        let pointer = self.resolve(
            self.find(kind::TYPEDEF, &format!("btf_trace_{tracepoint}"))?.size_or_target,
        )?;
        let prototype = self.resolve(pointer.size_or_target)?;
        // Each parameter is a name and a type, and the first is the tracer's own.
        self.resolve(word(prototype.entries, 2 * (index + 1) + 1)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// `struct outer { int a; struct { int a_twin; const int b; }; }`
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0a_twin\0";
        #[rustfmt::skip]
        let types = [
            0, kind::INT << 24, 4, 32,
            0, kind::CONST << 24, 1,
            0, kind::STRUCT << 24 | 2, 8, 11, 1, 0, 9, 2, 32,
            1, kind::STRUCT << 24 | 2, 12, 7, 1, 0, 0, 3, 32,
        ];
        let length = 4 * types.len() as u32;
        let header = [24, 0, length, length, strings.len() as u32];
        let words = header.into_iter().chain(types).flat_map(u32::to_ne_bytes);
        MAGIC.to_ne_bytes().into_iter().chain([1, 0]).chain(words).chain(*strings).collect()
    }

    fn offset(bytes: &[u8], member: &str) -> Option<u32> {
        let btf = Btf::parse(bytes)?;
        Some(btf.member(btf.structure("outer")?, member)?.0)
    }

    #[test]
    fn finds_members_inside_anonymous_structs() {
        let offsets = ["a", "a_twin", "b", "c"].map(|member| offset(&sample(), member));
        assert_eq!(offsets, [Some(0), Some(4), Some(8), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damage_gives_no_answer_or_a_bounded_one(at in 0..sample().len(), byte: u8, cut in 0..sample().len()) {
            let mut bytes = sample();
            bytes[at] = byte;
            prop_assert!(offset(&bytes, "b").is_none_or(|offset| offset < 1 << 25));
            prop_assert_eq!(offset(&sample()[..cut], "b"), None);
        }
    }
}
