#include "jpeg/huffman.h"

#include <algorithm>

namespace torchvid::jpeg {

bool HuffmanTable::define(Bytes definition, bool is_ac) {
  if (std::ranges::equal(definition, definition_)) return true;
  definition_.clear(), codes_.fill({});
  for (int length = 1, code = 0, next = kLongestCode; length <= int{kLongestCode}; ++length, code *= 2) {
    ends_[length] = code + definition[length - 1], offsets_[length] = next - code;
    if (ends_[length] > 1 << length) return false;
    for (const int spare_bits = kLookupBits - length; code < ends_[length]; ++code) {
      const uint8_t symbol = definition[next++];
      // Only progressive pictures may end several blocks at once.
      if (is_ac && !(symbol & 15) && symbol != 0 && symbol != 0xf0) return false;
      if (spare_bits >= 0) std::fill_n(&codes_[code << spare_bits], 1 << spare_bits, Code{uint8_t(length), symbol});
    }
  }
  definition_.assign(definition.begin(), definition.end());
  for (unsigned index = 0; is_ac && index < pairs_.size(); ++index) {
    Pair& pair = pairs_[index] = single_at(index);
    if (pair.first_step >= kTooLong) continue;
    const Pair second = single_at((index << pair.length) % pairs_.size());
    if (second.first_step == kTooLong || pair.length + second.length > int{kLookupBits}) continue;
    pair.length += second.length, pair.both_steps += second.first_step, pair.last_value = second.first_value;
  }
  return true;
}

HuffmanTable::Pair HuffmanTable::single_at(unsigned index) const {
  const auto [code_length, symbol] = codes_[index];
  const unsigned size = symbol & 15, length = code_length + size;
  if (!code_length || length > kLookupBits) return {.first_step = kTooLong};
  const int16_t value = Bits::value_of(index >> (kLookupBits - length) & ((1 << size) - 1), size);
  const uint8_t step = step_of(symbol);
  return {static_cast<uint8_t>(length), step, step, value, value};
}

}  // namespace torchvid::jpeg
