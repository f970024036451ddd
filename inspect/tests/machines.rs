//! What a machine file forgives.

use rondel_inspect::simulate::Machine;

#[test]
fn a_rate_needs_no_quotes_and_the_name_of_a_struct_has_any_letter_case() {
    let quoted = Machine::read("m.ron", r#"(version: 1, copy: "12GB/s", reduce: "8Gbit/s")"#);
    let bare = Machine::read("m.ron", "MACHINE(version: 1, copy: 12GB/s, reduce: 8 Gbit/s// c\n)");
    assert_eq!(bare, Ok(quoted.unwrap()));
}
