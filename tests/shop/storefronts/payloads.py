"""Orders with taxes, discounts, fees and what a parcel needs, as each shop sends them."""


def money(amount):
    return {"shop_money": {"amount": amount, "currency_code": "USD"}}


def taxed(price, rate):
    return {"tax_lines": [{"title": "VAT", "price": price, "rate": rate}]}


def off(*amounts):
    return {"discount_allocations": [{"amount": amount} for amount in amounts]}


MUGS = (
    {"id": 1, "sku": "MUG", "name": "Mug", "quantity": 2, "price": "20.00", "variant_id": 11}
    | {"total_discount": "4.00", "requires_shipping": True}
    | {"properties": [{"name": "Engraving", "value": "For\nAda"}, {"name": "_app", "value": "7"}]}
    | taxed("6.00", 0.2)
    | off("4.00", "6.00")
)
CAP = (
    {"id": 2, "sku": "CAP", "name": "Cap", "quantity": 1, "price": "10.00", "variant_id": 12}
    | {"total_discount": "0.00", "requires_shipping": True, "properties": [], "tax_lines": []}
    | off()
)
EXPRESS = (
    {"title": "Express", "price": "8.00", "discounted_price": "8.00"}
    | taxed("1.00", 0.2)
    | off("3.00")
)
SHOPIFY = {
    "id": 5001,
    "name": "#1001",
    "currency": "USD",
    "presentment_currency": "USD",
    "created_at": "2026-01-09T21:30:00-05:00",
    "processed_at": "2026-01-09T21:29:58-05:00",
    "updated_at": "2026-01-09T21:31:00-05:00",
    "financial_status": "paid",
    "payment_gateway_names": ["gift_card", "shopify_payments"],
    "note": "Ring twice.\r\nMind the dog.",
    "po_number": "PO-7",
    "line_items": [MUGS, CAP],
    "shipping_lines": [EXPRESS],
    "total_discounts": "13.00",
    "total_tax": "7.00",
    "total_tip_received": "0.00",
    "original_total_duties_set": None,
    "total_price": "52.00",
    "shipping_address": {
        "name": "Ada Quill",
        "company": "Quay Gifts",
        "address1": "1 Mill Lane",
        "city": "Leeds",
        "phone": "+44 113 496 0000",
    },
}
SHOPIFY_EXPORT = (
    "Name,Financial Status,Paid at,Fulfillment Status,Currency,Shipping,Taxes,Total,"
    "Discount Amount,Shipping Method,Created at,Lineitem quantity,Lineitem name,Lineitem price,"
    "Lineitem sku,Lineitem requires shipping,Lineitem taxable,Billing Company,Shipping Name,"
    "Shipping Address1,Shipping Company,Shipping City,Shipping Phone,Notes,Payment Reference,"
    "Lineitem discount,Tax 1 Name,Tax 1 Value,Tax 2 Name,Phone,Duties\n"
    "#1001,paid,2026-01-09 21:30:05 -0500,unfulfilled,USD,8.00,7.00,52.00,13.00,Express,"
    "2026-01-09 21:30:00 -0500,2,Mug,20.00,MUG,true,true,Head Office,Ada Quill,1 Mill Lane,"
    "Quay Gifts,Leeds,'+441134960000,Ring twice.,c1.1,4.00,GB VAT 20%,7.00,,,\n"
    "#1001,,,,,,,,,,2026-01-09 21:30:00 -0500,1,Cap,10.00,CAP,true,false,,,,,,,,,0.00,,,,,\n"
)


def woo_taxed(total, tax, rate_id):
    taxes = [{"id": id, "total": tax if id == rate_id else ""} for id in (1, 2)]
    return {"total": total, "total_tax": tax, "taxes": taxes}


WOO = {
    "id": 7001,
    "number": "2001",
    "status": "processing",
    "currency": "USD",
    "date_created_gmt": "2026-01-10T02:30:00",
    "date_modified_gmt": "2026-01-10T02:31:00",
    "date_paid_gmt": "2026-01-10T02:30:40",
    "customer_note": "Tom &amp; Ada are away until noon.",
    "billing": {"first_name": "Ada", "company": "Head Office", "phone": "0113 496 0000"},
    "shipping": {"company": "Corner Cafe", "address_1": "1 Mill Lane", "city": "Leeds"},
    "line_items": [
        {"sku": "MUG", "name": "Mug", "quantity": 3, "subtotal": "25.00"}
        | woo_taxed("20.00", "4.00", 1)
        | {
            "meta_data": [
                {"key": "pa_color", "value": "b-w", "display_key": "Colour"}
                | {"display_value": "Black &amp; white"},
                {"key": "_reduced_stock", "value": "3", "display_key": "Reduced"},
                {"key": "addons", "value": {"wrap": True}, "display_value": {"wrap": True}},
            ]
        },
        {"sku": "CAP", "name": "Cap", "quantity": 1, "subtotal": "10.00"}
        | woo_taxed("10.00", "0.50", 2),
    ],
    "tax_lines": [{"rate_id": 1, "rate_percent": 20}, {"rate_id": 2, "rate_percent": 5}],
    "shipping_lines": [{"method_title": "Flat rate"} | woo_taxed("4.00", "0.80", 1)],
    "fee_lines": [{"name": "Gift wrap"} | woo_taxed("2.00", "0.40", 1)],
    "shipping_total": "4.00",
    "total_tax": "5.70",
    "total": "41.71",
}
