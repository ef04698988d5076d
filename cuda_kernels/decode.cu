// The kernels, in the order in which tfrecord/decode/gpu/kernels.py launches them. Each argument is 64 bits
// wide.
#include "crc.cuh"
#include "keys.cuh"
#include "lists.cuh"
#include "rows.cuh"

namespace tfr {

// One more than there are records; the last holds only the number of pieces.
struct Row {
  u64 start;  // of the framed record, in the buffer
  u64 size;   // 0 if the host has failed it already
  u64 first_piece;
};

// The record's status has a word of its own, so that it stands still while its columns report theirs.
struct RowStatus {
  u32 record;   // a status
  u32 columns;  // the least status, or kNone
};

// The rows are those of several steps, and each step's part of an output starts at an aligned place.
struct DenseOutput {
  u8* data;
  u64 step_rows;
  u64 step_stride;
};

static_assert(sizeof(Row) == 24 && sizeof(RowStatus) == 8 && sizeof(Message) == 24 && sizeof(Keys) == 48 &&
                  sizeof(PaddedColumn) == 64,
              "tfrecord/decode/gpu/kernels.py and layout.py count on these sizes");

TFR_SHARED Span payload_of(const u8* buffer, const Row& row) {
  return {buffer + row.start + kHeaderSize, buffer + row.start + row.size - kFooterSize};
}

// A warp for each piece of each payload.
TFR_KERNEL sum_pieces(const u8* buffer, const Row* rows, u64 row_count, u32* sums) {
  __shared__ u32 round[4 * 256];
  for (u32 i = threadIdx.x; i < 4 * 256; i += kBlockSize) round[i] = kCrcTables.round[i];
  __syncthreads();

  const u64 piece = warp_number();
  if (piece >= rows[row_count].first_piece) return;
  const Row& row =
      rows[last_at_or_before(piece, row_count, [rows](u64 each) { return rows[each].first_piece; })];
  const u32 sum = sum_piece(payload_of(buffer, row), static_cast<u32>(piece - row.first_piece), round);
  if (lane_number() == 0) sums[piece] = sum;
}

// A thread for each record: checks it, and leaves its features in found[key][row].
TFR_KERNEL locate(const u8* buffer, const Row* rows, u64 row_count, const u32* sums, const Keys* wanted,
                  Message* found, RowStatus* statuses) {
  const u64 row = thread_number();
  if (row >= row_count) return;
  if (rows[row].size == 0) {
    statuses[row] = {make_status(Code::kShortRead), kNone};
    return;
  }
  const Span payload = payload_of(buffer, rows[row]);
  u32 sum = 0;
  for (u64 piece = rows[row].first_piece; piece < rows[row + 1].first_piece; ++piece) sum ^= sums[piece];
  Code code = check_framing(payload, sum);

  // An absent key reads as an empty message, which is a Feature of no kind or a FeatureList of no steps.
  const Keys keys = *wanted;
  for (u64 key = 0; key < keys.count; ++key) found[key * row_count + row] = {{nullptr, nullptr}, false};
#pragma unroll 1
  for (u32 section = kContext; section <= kFeatureLists && code == Code::kOk; ++section) {
    if ((keys.sections >> section & 1) == 0) continue;
    const bool sound = for_each_entry(payload, static_cast<Section>(section), [&](Span key, Message value) {
      const u32 number = find_key(keys, section, key);
      if (number != kNone) found[number * row_count + row] = value;
    });
    if (!sound) code = Code::kBadExample;
    // A key that its own section lacks may be in the other, where garbage is ignored.
    for_each_entry(payload, other_section(section), [&](Span key, Message value) {
      const u32 number = find_key(keys, section, key);
      if (number == kNone) return;
      Message& known = found[number * row_count + row];
      if (!known.bytes.begin || known.misplaced) known = {value.bytes, value.in_parts, true};
    });
  }
  statuses[row] = {make_status(code), kNone};
}

TFR_SHARED void report(RowStatus& status, Code code, u32 column) {
  if (code != Code::kOk) atomicMin(&status.columns, make_status(code, column));
}

TFR_SHARED u8* dense_place(const DenseOutput* outputs, const Column& column, u64 row) {
  const DenseOutput output = outputs[column.output];
  const u64 step = row / output.step_rows;
  return output.data + step * output.step_stride + (row - step * output.step_rows) * column.row_size +
         column.row_offset;
}

// A thread for each record and each chosen column; these are dense, and hold a few numbers, a hash or a
// count.
TFR_KERNEL read_scalars(const PaddedColumn* columns, const u8* defaults, const u32* chosen, u64 chosen_count,
                        u64 row_count, const Message* found, RowStatus* statuses,
                        const DenseOutput* outputs) {
  const u64 task = thread_number() / row_count, row = thread_number() % row_count;
  if (task >= chosen_count || statuses[row].record != 0) return;
  const PaddedColumn& column = columns[chosen[task]];
  ColumnWriter<false> writer(column, defaults, {0, 1}, dense_place(outputs, column, row));
  report(statuses[row], writer.write(found[column.key * row_count + row]), chosen[task]);
}

// `slices` warps for each record and each chosen column.
//
// Ragged columns come here twice. First, without `places`, each leaves its length in lengths[output][row].
// From those the host works out places[output][row], which is null in a step where a record has failed.
TFR_KERNEL read_lists(const PaddedColumn* columns, const u8* defaults, const u32* chosen, u64 chosen_count,
                      u64 row_count, const Message* found, RowStatus* statuses, const DenseOutput* outputs,
                      u64 slices, u64* lengths, u8* const* places) {
  const u64 list = warp_number() / slices, task = list / row_count, row = list % row_count;
  if (task >= chosen_count || statuses[row].record != 0) return;
  const PaddedColumn& column = columns[chosen[task]];

  const u64 cell = column.output * row_count + row;
  u8* out = nullptr;
  if (column.row_size != 0) {
    out = dense_place(outputs, column, row);
  } else if (places) {
    out = places[cell];
    if (!out) return;
  }

  // Where a varint or a hash goes depends on all the values before it, so one warp takes the whole list.
  // Halves too, because only the first warp reports a value that is out of range.
  const bool is_serial = column.content == Content::kIntegers || column.content == Content::kHashes ||
                         (column.content == Content::kFloats && column.dtype == Dtype::kF16);
  const u32 slice = static_cast<u32>(warp_number() % slices);
  const u32 warps = out && !is_serial ? static_cast<u32>(slices) : 1;
  if (slice >= warps) return;
  const Team team{slice * kWarpSize + lane_number(), warps * kWarpSize};

  ColumnWriter<true> writer(column, defaults, team, out);
  const Code code = writer.write(found[column.key * row_count + row]);
  if (team.member != 0) return;
  report(statuses[row], code, chosen[task]);
  if (!out) lengths[cell] = writer.written();
}

}  // namespace tfr
