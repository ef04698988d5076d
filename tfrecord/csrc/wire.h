// Protobuf's wire rules for Example and SequenceExample, compiled for both the CPU and the GPU.
//
//   Example, SequenceExample  1: Features   2: FeatureLists
//   Features, FeatureLists    1: map entry, repeated
//   map entry                 1: key        2: Feature or FeatureList
//   FeatureList               1: Feature, repeated
//   Feature                   one of 1: BytesList, 2: FloatList, 3: Int64List
//   the three lists           1: value, repeated
//
// A function that returns bool returns false for malformed bytes. None reads outside the range it is given.
#pragma once

#include "portable.h"

namespace tfr {

enum WireType : u32 { kVarint = 0, kFixed64 = 1, kDelimited = 2, kGroup = 3, kGroupEnd = 4, kFixed32 = 5 };
enum Section : u32 { kContext = 1, kFeatureLists = 2 };
enum Kind : u32 { kNoKind = 0, kBytesList = 1, kFloatList = 2, kInt64List = 3 };

TFR_SHARED constexpr Section other_section(u32 section) {
  return section == kContext ? kFeatureLists : kContext;
}

constexpr int kMaxNesting = 100;
constexpr int kMaxVarintSize = 10;

TFR_SHARED constexpr u32 make_tag(u32 number, WireType type = kDelimited) { return number << 3 | type; }

template <class Ptr>
TFR_SHARED bool read_varint(Ptr& p, Ptr end, u64& value, int max_size = kMaxVarintSize) {
  value = 0;
  for (int shift = 0; shift < 7 * max_size && p != end; shift += 7) {
    const u8 byte = *p;
    p = p + 1;
    value |= static_cast<u64>(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Tags and lengths are 32-bit, so five bytes at most.
template <class Ptr>
TFR_SHARED bool read_varint32(Ptr& p, Ptr end, u32& value) {
  if (p != end && *p < 0x80) {
    value = *p;
    p = p + 1;
    return true;
  }
  u64 wide;
  const bool sound = read_varint(p, end, wide, 5) && wide >> 32 == 0;
  value = static_cast<u32>(wide);
  return sound;
}

// Steps over a value of any type but a group, leaving `value` on its bytes.
template <class Ptr>
TFR_SHARED bool read_value(Ptr& p, Ptr end, u32 type, Range<Ptr>& value) {
  u32 size = type == kFixed32 ? 4 : 8;
  if (type == kDelimited) {
    if (!read_varint32(p, end, size)) return false;
  } else if (type == kVarint) {
    u64 ignored;
    value.begin = p;
    const bool sound = read_varint(p, end, ignored);
    value.end = p;
    return sound;
  } else if (type != kFixed32 && type != kFixed64) {
    return false;
  }
  if (size > static_cast<u64>(end - p)) return false;
  value = {p, p + size};
  p = value.end;
  return true;
}

// The size of the rest of the group that `opening_tag` began, or 0 if it is malformed.
template <class Ptr>
TFR_SHARED_COLD u64 group_size(Ptr begin, Ptr end, u32 opening_tag) {
  u32 open[kMaxNesting];
  open[0] = opening_tag;
  Ptr p = begin;
  for (int depth = 1; depth > 0;) {
    u32 tag;
    Range<Ptr> ignored;
    if (!read_varint32(p, end, tag) || tag < 8) return 0;
    if ((tag & 7) == kGroup) {
      if (depth == kMaxNesting) return 0;
      open[depth++] = tag;
    } else if ((tag & 7) == kGroupEnd) {
      if (open[--depth] >> 3 != tag >> 3) return 0;
    } else if (!read_value(p, end, tag & 7, ignored)) {
      return 0;
    }
  }
  return static_cast<u64>(p - begin);
}

// Steps over one field. A group's `value` is empty.
template <class Ptr>
TFR_SHARED bool read_field(Ptr& p, Ptr end, u32& tag, Range<Ptr>& value) {
  if (!read_varint32(p, end, tag) || tag < 8) return false;
  if ((tag & 7) != kGroup) return read_value(p, end, tag & 7, value);
  const u64 size = group_size(p, end, tag);
  p = p + size;
  value = {p, p};
  return size != 0;
}

// Calls visit(tag, value) for each field of a message but groups, in order. `visit` returns false to fail.
template <class Ptr, class Visit>
TFR_SHARED bool for_each_field(Range<Ptr> message, Visit&& visit) {
  for (Ptr p = message.begin; p != message.end;) {
    u32 tag;
    Range<Ptr> value;
    if (!read_field(p, message.end, tag, value) || ((tag & 7) != kGroup && !visit(tag, value))) return false;
  }
  return true;
}

// Calls visit(value) for each length-delimited field with this number.
template <class Ptr, class Visit>
TFR_SHARED bool for_each_child(Range<Ptr> message, u32 number, Visit&& visit) {
  return for_each_field(message,
                        [&](u32 tag, Range<Ptr> value) { return tag != make_tag(number) || visit(value); });
}

// A Feature or a FeatureList. An entry may give its value in several parts, which merge; `bytes` is then the
// whole entry.
struct Message {
  Span bytes;
  bool in_parts;
  bool misplaced = false;  // it was found in the other section than the one it was looked for in
};

template <class Visit>
TFR_SHARED bool for_each_field(Message message, Visit&& visit) {
  if (!message.in_parts) return for_each_field(message.bytes, visit);
  return for_each_child(message.bytes, 2, [&](Span part) { return for_each_field(part, visit); });
}

TFR_SHARED bool read_entry(Span entry, Span& key, Message& value) {
  // What every writer produces: a short key, then the value, then nothing.
  if (entry.size() >= 4 && entry.begin[0] == make_tag(1) && entry.begin[1] < 0x80 &&
      entry.begin[1] + 4u <= entry.size()) {
    key = {entry.begin + 2, entry.begin + 2 + entry.begin[1]};
    const u8* p = key.end + 1;
    u32 size;
    if (*key.end == make_tag(2) && read_varint32(p, entry.end, size) && size == entry.end - p) {
      value = {{p, entry.end}, false};
      return true;
    }
  }
  key = {entry.begin, entry.begin};
  value = {entry, true};
  return for_each_child(entry, 1, [&](Span last) {
    key = last;
    return true;
  });
}

// Calls visit(key, value) for each entry of a map. Of several with the same key, the last one counts.
template <class Visit>
TFR_SHARED bool for_each_entry_of_map(Span map, Visit&& visit) {
  return for_each_child(map, 1, [&](Span entry) {
    Span key;
    Message value;
    if (!read_entry(entry, key, value)) return false;
    visit(key, value);
    return true;
  });
}

// The same for one section of a payload, whose maps merge.
template <class Visit>
TFR_SHARED bool for_each_entry(Span payload, Section section, Visit&& visit) {
  return for_each_child(payload, section, [&](Span map) { return for_each_entry_of_map(map, visit); });
}

// Calls visit(feature) for each step of a FeatureList.
template <class Visit>
TFR_SHARED bool for_each_step(Message list, Visit&& visit) {
  return for_each_field(
      list, [&](u32 tag, Span step) { return tag != make_tag(1) || visit(Message{step, false}); });
}

TFR_SHARED Kind kind_of_tag(u32 tag) {
  return (tag & 7) == kDelimited && tag >> 3 <= kInt64List ? static_cast<Kind>(tag >> 3) : kNoKind;
}

// Calls visit(run) for each run of one list: a byte string, a packed chunk, or one unpacked number, whose
// bytes are those of a chunk of one.
template <class Ptr, class Visit>
TFR_SHARED bool for_each_run_of_list(Range<Ptr> list, Kind kind, Visit&& visit) {
  const u32 unpacked = make_tag(1, kind == kInt64List ? kVarint : kind == kFloatList ? kFixed32 : kDelimited);
  return for_each_field(list, [&](u32 tag, Range<Ptr> run) {
    if (tag != make_tag(1) && tag != unpacked) return true;
    return (kind != kFloatList || run.size() % 4 == 0) && visit(run, tag == unpacked);
  });
}

// The values of a Feature. Lists of one kind join, and a list of another kind discards those before it.
struct Values {
  Kind kind;
  bool single_run;  // the usual encoding: `bytes` is the only run
  Span bytes;       // otherwise, lists that start before bytes.begin are discarded
  Message feature;
};

TFR_SHARED bool read_values(Message feature, Values& values) {
  const u8* p = feature.bytes.begin;
  const u8* const end = feature.bytes.end;
  if (!feature.in_parts && feature.bytes.size() >= 4 && kind_of_tag(*p) != kNoKind) {
    const Kind kind = kind_of_tag(*p++);
    u32 size;
    if (read_varint32(p, end, size) && size == end - p && size >= 2 && *p++ == make_tag(1) &&
        read_varint32(p, end, size) && size == end - p && (kind != kFloatList || size % 4 == 0)) {
      values = {kind, true, {p, end}, feature};
      return true;
    }
  }
  values = {kNoKind, false, feature.bytes, feature};
  return for_each_field(feature, [&](u32 tag, Span list) {
    const Kind kind = kind_of_tag(tag);
    if (kind != kNoKind && kind != values.kind) {
      values.kind = kind;
      values.bytes.begin = list.begin;
    }
    return true;
  });
}

// Calls visit(run) for each run of the values, in order.
template <class Visit>
TFR_SHARED bool for_each_run(const Values& values, Visit&& visit) {
  if (values.single_run) return visit(values.bytes);
  return for_each_field(values.feature, [&](u32 tag, Span list) {
    if (tag != make_tag(values.kind) || list.begin < values.bytes.begin) return true;
    return for_each_run_of_list(list, values.kind, [&](Span run, bool) { return visit(run); });
  });
}

// How many values a Feature has, or how many steps a misplaced one has. A Feature of no kind gives -1.
TFR_SHARED bool count_values(Message feature, i64& count) {
  count = 0;
  if (feature.misplaced) return for_each_step(feature, [&](Message) { return ++count != 0; });
  Values values;
  if (!read_values(feature, values)) return false;
  if (values.kind == kNoKind) {
    count = -1;
    return true;
  }
  return for_each_run(values, [&](Span run) {
    if (values.kind != kInt64List) {
      count += values.kind == kFloatList ? static_cast<i64>(run.size() / 4) : 1;
      return true;
    }
    for (const u8* p = run.begin; p != run.end; ++p) count += *p < 0x80;
    return run.begin == run.end || run.end[-1] < 0x80;
  });
}

}  // namespace tfr
