// Prints a line for each stream on the standard input, with a 1 for each suspect packet and a 0 for each other one.
// It then checks as many mutated copies of the stream as its argument says, for the sanitizers to watch.
// A stream is its codec, its number of pieces, and each piece after its length: the headers, and then the packets.
// All numbers have four bytes, big-endian.
#include <iostream>
#include <iterator>
#include <string>

#include "mutate.h"
#include "parse/tiles.h"

using namespace torchvid;

namespace {

std::string verdicts(Codec codec, const std::vector<Buffer>& pieces) {
  const auto checker = make_tile_checker(codec, pieces[0]);
  std::string line;
  for (size_t i = 1; i < pieces.size(); ++i) line += checker->is_plausible(pieces[i]) ? '0' : '1';
  return line;
}

}  // namespace

int main(int, char** arguments) {
  driver::generator.seed(0);
  const Buffer input(std::istreambuf_iterator<char>(std::cin), {});
  for (ByteReader reader(input); !reader.rest().empty();) {
    const Codec codec = Codec(reader.big_endian(4));
    std::vector<Buffer> pieces(reader.big_endian(4));
    for (Buffer& piece : pieces) append(piece, reader.take(reader.big_endian(4)));
    std::cout << verdicts(codec, pieces) << '\n';
    for (int round = std::stoi(arguments[1]); round > 0; --round) {
      std::vector<Buffer> mutated = pieces;
      for (size_t edits = 1 + driver::below(8); edits > 0; --edits) {
        Buffer& piece = mutated[driver::below(mutated.size())];
        driver::mutate(piece);
        piece.shrink_to_fit();  // so that reading past its end is seen
      }
      verdicts(codec, mutated);
    }
  }
}
